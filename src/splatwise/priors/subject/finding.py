"""From a capture to the subject's mask in every photo.

The network sees a few photos whole, to settle what the subject is, and then more of them cropped
to it. The visual hull of those masks trims each of them, and stands in for all the others.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Self, TypeVar

import numpy as np
import torch

from splatwise.captures import View
from splatwise.captures.strays import eyes_of
from splatwise.core.errors import InputError
from splatwise.core.progress import progress
from splatwise.priors.subject import sam
from splatwise.priors.subject.edges import signed_distance, snapped
from splatwise.priors.subject.guess import (
    FEWEST_POINTS,
    POINT_IT_OUT,
    circled,
    lifted,
    main_clumps,
    pointed_out,
)
from splatwise.priors.subject.hint import Hint
from splatwise.priors.subject.hull import Carving, Hull
from splatwise.priors.subject.sam import Prompt, Proposal, Segmenter
from splatwise.priors.subject.silhouettes import (
    Flags,
    Floats,
    Silhouette,
    cells,
    places_in,
    within,
)
from splatwise.priors.subject.window import Window, resampled

_SCOUTS, _KEYS = 6, 20  # how many photos the network sees whole, and cropped
_ROUGH, _BETTER, _FINE = Carving(0.34, 1), Carving(0.15, 1), Carving(0.08, 2)
_MOST_POINTS = 30_000
_MOST_THREADS = 8  # each holds the network's activations
_CLICKS = 5
_MARGIN = 0.1  # around the subject, as a share of its size
_LEAST_COVER = 0.85  # the share of the subject's points that a sound mask holds
_LEAST_OVERLAP = 0.3  # of what the user chose and what came of it
_DOUBT = 1 / 128  # how far off the network's outline may be, as a share of its window
_HULL_DOUBT = 3.0  # and the hull's, in voxels

T = TypeVar("T")


def find_masks(
    views: Sequence[View],
    points: Floats,
    deliver: Callable[[View, Flags], object],
    model: str = sam.MODEL,
    hint: Hint | None = None,
) -> None:
    """Call `deliver`, from any thread, with each view and its mask at the camera's size."""
    points = points[:: 1 + len(points) // _MOST_POINTS]
    with _workers() as pool:
        if hint:
            view = hint.view_among(views)
            prompt, network = hint.prompt(view), sam.Network(model)
            chosen = _Sight.of(network, Window.whole(view)).answer(prompt)
            points = points[np.equal(*chosen.test(points))]  # on its mask, or out of its frame
            subject = pointed_out(points, chosen)
            spread = lifted(chosen, subject)
            points, subject = np.vstack([points, spread]), np.vstack([subject, spread])
        else:
            subject, network = circled(points, views), sam.Network(model)

        look = partial(_Sight.of, network)
        whole = [Window.whole(view) for view in _spread(views, subject, _SCOUTS)]
        sights = _each(pool, "Finding the subject", look, whole)
        found = _outlines(pool, sights, subject, None)
        subject, hull = _consensus(points, found, _ROUGH)
        subject, hull = _consensus(points, _outlines(pool, sights, subject, hull), _ROUGH)
        if hint and _overlap(chosen.mask, hull.draw(chosen.view)) < _LEAST_OVERLAP:
            raise InputError(
                f"what was pointed out in {chosen.view.name} is not found in the other photos; "
                "try a box around the whole of it"
            )

        cropped = [Window.around(x, hull.draw(x), _MARGIN) for x in _spread(views, subject, _KEYS)]
        sights = _each(pool, "Outlining it", look, cropped)
        subject, hull = _consensus(points, _outlines(pool, sights, subject, hull), _BETTER)
        found = _outlines(pool, sights, subject, hull)
        keys = {x.view: x for x in found if _cover(x, subject) >= _LEAST_COVER}
        _, hull = _consensus(points, [*keys.values()], _FINE)
        _each(pool, "Masking", lambda x: deliver(x, _final(x, hull, keys.get(x))), views)


@dataclass(frozen=True)
class _Sight:
    """A window that the network has seen."""

    window: Window
    segment: Segmenter

    @classmethod
    def of(cls, network: sam.Network, window: Window) -> Self:
        return cls(window, network.look(window.picture()))

    def answer(self, prompt: Prompt) -> Silhouette:
        """To the user's prompt. A box means all that fills it, however sure a part may be."""

        def merit(proposal: Proposal) -> float:
            places = np.argwhere(proposal.logits > 0)[:, ::-1] / proposal.logits.shape[::-1]
            if prompt.box is None or not len(places):
                return proposal.score * bool(len(places))
            span = np.quantile(places, [0.02, 0.98], axis=0)
            area, shared = (np.ptp(x, axis=0).prod() for x in (span, span.clip(*prompt.box)))
            union = area + np.ptp(prompt.box, axis=0).prod() - shared
            return float(shared / union * proposal.score**0.25)

        return self._silhouette(max(self.segment(prompt), key=merit))

    def of_subject(self, subject: Floats, hull: Hull | None) -> Silhouette:
        """The network's mask that best covers the subject's points and keeps within its hull."""
        places = self.window.inward(places_in(self.window.view, subject))
        if not len(places):
            return Silhouette(self.window.view, np.zeros((1, 1), bool))
        box = np.quantile(places, [0.002, 0.998], axis=0)
        # Clicks keep away from the outline, where a point may well miss.
        spread = np.linalg.norm(places - np.median(places, axis=0), axis=1)
        inner = places[spread <= np.median(spread)]
        clicks = inner[_farthest_first(inner, _CLICKS)]
        wider = (box + np.ptp(box, axis=0).max() * np.array([[-_MARGIN], [_MARGIN]])).clip(0, 1)
        bound = None if hull is None else hull.draw(self.window.view)
        if bound is not None:
            wider = self.window.inward(Window.around(self.window.view, bound, 0).corners)
        prompts = Prompt(box=box), Prompt(box=wider), Prompt(clicks), Prompt(clicks, wider)
        proposals = [proposal for prompt in prompts for proposal in self.segment(prompt)]
        grid = proposals[0].logits.shape
        if bound is None:
            allowed = np.zeros(grid, bool)
            rows, columns = cells(box + 4 * (wider - box), grid)
            allowed[rows[0] : rows[1] + 1, columns[0] : columns[1] + 1] = True
        else:
            allowed = resampled(self.window.crop(bound).astype(np.float32), grid) > 0

        def merit(proposal: Proposal) -> float:
            """A whole comes before its parts, since points may lie on one part alone."""
            mask = proposal.logits > 0
            cover, area = mask[cells(places, grid)].mean(), max(1, mask.sum())
            kept = (mask & allowed).sum() / area
            stability = (proposal.logits > 1).sum() / max(1, (proposal.logits > -1).sum())
            return float((cover * kept * stability) ** 3 * area**0.3 * proposal.score)

        return self._silhouette(max(proposals, key=merit))

    def _silhouette(self, proposal: Proposal) -> Silhouette:
        mask = resampled(proposal.logits, self.window.shape) > 0
        return Silhouette(self.window.view, self.window.paste(mask))


def _final(view: View, hull: Hull, key: Silhouette | None) -> Flags:
    """The network's mask within the hull's, or else the hull's, on the photo's own edges."""
    bound, voxel = hull.draw(view), hull.pixels_per_voxel(view)
    if not bound.any():
        return bound
    window = Window.around(view, bound, _MARGIN)
    distance = signed_distance(window.crop(bound))
    if key:
        distance = np.minimum(distance + voxel, signed_distance(window.crop(key.mask)))
        doubt = _DOUBT * max(window.shape)
    else:
        distance, doubt = distance - voxel, _HULL_DOUBT * voxel  # a hull errs on the large side
    return window.paste(snapped(window.picture(), distance, max(2.0, doubt)))


def _outlines(
    pool: ThreadPoolExecutor, sights: Sequence[_Sight], subject: Floats, hull: Hull | None
) -> list[Silhouette]:
    return list(pool.map(lambda x: x.of_subject(subject, hull), sights))


def _consensus(
    points: Floats, silhouettes: Sequence[Silhouette], carving: Carving
) -> tuple[Floats, Hull]:
    """The points that the silhouettes agree on, and the hull around those."""
    subject = main_clumps(points[within(points, silhouettes, dissent=0.2)])
    if len(subject) < FEWEST_POINTS:
        raise InputError(f"the network finds no one subject in these photos; {POINT_IT_OUT}")
    return subject, Hull.carve(subject, silhouettes, carving)


def _cover(silhouette: Silhouette, subject: Floats) -> float:
    framed, on = silhouette.test(subject)
    return float(on.sum() / max(1, framed.sum()))


def _overlap(first: Flags, second: Flags) -> float:
    """Intersection over union (IoU)."""
    return float((first & second).sum() / (first | second).sum())


def _spread(views: Sequence[View], subject: Floats, count: int) -> list[View]:
    """Views of most of the subject, from directions that are far apart."""
    few = subject[:: 1 + len(subject) // 500]
    shown = np.array([len(places_in(view, few)) for view in views])
    views = list(compress(views, shown >= 0.7 * shown.max()))
    directions = eyes_of([view.camera for view in views]) - np.median(subject, axis=0)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return [views[i] for i in _farthest_first(directions.astype(np.float32), count)]


def _farthest_first(points: Floats, count: int) -> list[int]:
    """Farthest point sampling, from the first."""
    chosen, distances = [], np.full(len(points), np.inf)
    for _ in range(min(count, len(points))):
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
        distances[chosen[-1]] = -1
    return chosen


@contextmanager
def _workers() -> Iterator[ThreadPoolExecutor]:
    """Threads take whole photos, since torch's sums would round by how they were shared out."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(min(threads, _MOST_THREADS), "masks", torch.set_num_threads, (1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def _each(
    pool: ThreadPoolExecutor, label: str, work: Callable[..., T], items: Sequence[object]
) -> list[T]:
    results = []
    with progress(label, len(items)) as advance:
        for result in pool.map(work, items):
            results.append(result)
            advance("")
    return results
