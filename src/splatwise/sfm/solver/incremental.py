"""Incremental mapping: posing one photo after another, with bundle adjustment as the model grows.

The steps are COLMAP's. They are taken in an order that adjusts far less often than its own does.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import copy

import pycolmap
from pycolmap import Reconstruction

from splatwise.sfm.solver.matching import SEED

_GROWTH = 1.4  # of the model, between adjustments of all of it
_FEW = 8  # photos: too few to tell a lens's distortion by
_NEW_POINTS = 0.25  # as a share of a photo's points: once so many are unadjusted, it is a key frame
_OVERLAP = 20  # photos that a model may share with earlier ones, which is enough to merge them
_MOST_DISTORTION = 5  # a narrow lens has large terms to little effect, past COLMAP's limit of 1
_NOISE = 1 / 2700  # of a photo's width plus height: how well a feature's place is known
_POLISHING_STEPS = 6
_STARTS = 5  # first pairs in a row that may come to nothing, under each rule
# The fewest inliers, the least angle in degrees, and the most of the motion that may be forward.
_FIRST_PAIRS = (100, 16, 0.95), (50, 6, 1.0), (25, 2, 1.0)


class Mapper:
    """With `lenient`, a photo needs fewer matches, and points that only two photos see count."""

    def __init__(
        self, graph: pycolmap.DatabaseCache, advance: Callable[[], None], *, lenient: bool
    ) -> None:
        self._colmap, self._graph, self._advance = pycolmap.IncrementalMapper(graph), graph, advance
        settings = pycolmap.IncrementalPipelineOptions(num_threads=1, random_seed=SEED)
        settings.max_extra_param = _MOST_DISTORTION
        settings.ba_local_function_tolerance, settings.ba_local_max_num_iterations = 1e-3, 8
        settings.ba_global_function_tolerance, settings.ba_global_max_num_iterations = 1e-3, 25
        self._options, self._triangulation = settings.get_mapper(), settings.get_triangulation()
        self._options.abs_pose_min_num_inliers = 20 if lenient else 30
        self._triangulation.ignore_two_view_tracks = not lenient
        self._local = settings.get_local_bundle_adjustment()
        self._global = settings.get_global_bundle_adjustment()
        self._global.ceres.loss_function_type = pycolmap.LossFunctionType.SOFT_L1
        self._unadjusted = 0  # points
        pycolmap.set_random_seed(SEED)

    def models(self) -> Iterator[Reconstruction]:
        """Each grown from a pair of photos that no earlier model of this mapper's holds."""
        options = copy(self._options)
        for inliers, angle, forward in _FIRST_PAIRS:
            options.init_min_num_inliers, options.init_min_tri_angle = inliers, angle
            options.init_max_forward_motion, failures = forward, 0
            self._colmap.reset_initialization_stats()
            while failures < _STARTS and (model := self._from_a_pair(options)) is not None:
                failures = 0 if model.num_reg_images() else failures + 1
                if not failures:
                    yield model

    def extend(self, known: Reconstruction) -> Reconstruction:
        """A model grown from another's poses."""
        return self._grown_from(known, ())

    def polish(self, known: Reconstruction, *, principal_points: bool) -> Reconstruction:
        """As `extend`, for a model that is nearly right: its points stay, and the fit is close."""
        side = max(camera.width + camera.height for camera in known.cameras.values())
        self._global.refine_principal_point = principal_points
        self._global.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
        self._global.ceres.loss_function_scale = max(0.5, _NOISE * side)
        self._global.ceres.solver_options.max_num_iterations = _POLISHING_STEPS
        return self._grown_from(known, [point for _, point in sorted(known.points3D.items())])

    def _grown_from(
        self, known: Reconstruction, points: Iterable[pycolmap.Point3D]
    ) -> Reconstruction:
        model = Reconstruction()
        model.load(self._graph)
        for camera_id, camera in known.cameras.items():
            model.camera(camera_id).params = camera.params
        for photo in sorted(known.reg_image_ids()):
            model.frame(photo).rig_from_world = known.image(photo).cam_from_world()
            model.register_frame(photo)
        for point in points:
            model.add_point3D(point.xyz, point.track)
        self._colmap.begin_reconstruction(model)
        for photo in sorted(model.reg_image_ids()):
            self._colmap.triangulate_image(self._triangulation, photo)
        self._adjust_all(model)
        self._grow(model)
        self._colmap.end_reconstruction(discard=False)
        return model

    def _from_a_pair(self, options: pycolmap.IncrementalMapperOptions) -> Reconstruction | None:
        """None if no pair is left to try, and an empty model if this one came to nothing."""
        colmap = self._colmap
        colmap.begin_reconstruction(model := Reconstruction())
        if found := colmap.find_initial_image_pair(options, -1, -1):
            pair, second_from_first = found
            colmap.register_initial_image_pair(options, *pair, second_from_first)
            in_two_views = copy(self._triangulation)
            in_two_views.ignore_two_view_tracks = False
            for photo in pair:
                colmap.triangulate_image(in_two_views, photo)
            self._adjust_all(model)
            self._grow(model)
        # Any two photos with enough false matches make a model.
        colmap.end_reconstruction(discard=model.num_reg_images() < 3)
        return model if found else None

    def _grow(self, model: Reconstruction) -> None:
        adjusted = model.num_reg_images()  # as of the last adjustment of all
        while model.num_points3D():
            if (photo := self._register_next()) is not None:
                self._triangulate(model, photo)
                self._advance()
            elif model.num_reg_images() == adjusted:
                return
            # When no photo can be posed, a better model may yet take one.
            if photo is None or model.num_reg_images() >= _GROWTH * adjusted:
                self._adjust_all(model)
                adjusted = model.num_reg_images()

    def _register_next(self) -> int | None:
        colmap, options = self._colmap, self._options
        if colmap.num_shared_reg_images() >= _OVERLAP:
            return None
        for photo in colmap.find_next_images(options, structure_less=False):
            if colmap.register_next_image(options, photo):
                return photo
        return None

    def _triangulate(self, model: Reconstruction, photo: int) -> None:
        self._unadjusted -= model.num_points3D()
        self._colmap.triangulate_image(self._triangulation, photo)
        self._unadjusted += model.num_points3D()
        few = model.num_reg_images() <= _FEW
        if few or self._unadjusted > _NEW_POINTS * model.image(photo).num_points3D:
            self._unadjusted, self._local.refine_extra_params = 0, not few
            self._colmap.iterative_local_refinement(
                1, 0, self._options, self._local, self._triangulation, photo
            )

    def _adjust_all(self, model: Reconstruction) -> None:
        if model.num_points3D() and model.num_reg_images() > 1:
            self._global.refine_focal_length = model.num_reg_images() > 2
            self._global.refine_extra_params = model.num_reg_images() > _FEW
            self._colmap.iterative_global_refinement(
                1, 0, self._options, self._global, self._triangulation
            )
            self._colmap.filter_frames(self._options)
