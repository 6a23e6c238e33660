"""CUDA's kernels as a back end."""

from functools import partial

from splatwise.backends.cuda import l1_ssim, projection, shading, splitting, training
from splatwise.backends.cuda.launch import Launcher
from splatwise.backends.cuda.step_queue import CudaQueue
from splatwise.backends.kernel_backend import KernelBackend, Stages
from splatwise.backends.reference import pairs
from splatwise.backends.state import State
from splatwise.backends.tensor_step import TensorStepper
from splatwise.core.memory import device_memory


class CudaBackend(KernelBackend[Launcher]):
    def __init__(self, launcher: Launcher, ordered: bool) -> None:
        stages = Stages[Launcher](
            cull=projection.cull,
            project=projection.project,
            localize=projection.localize,
            cast_rays=projection.cast_rays,
            locate_eyes=shading.locate_eyes,
            shade=shading.shade,
            composite=partial(splitting.composite, ordered=ordered),
            trace=splitting.trace,
            list_pairs=lambda _, *given: pairs.list_pairs(*given),  # mostly torch's sort
            l1_ssim_loss=l1_ssim.l1_ssim_loss,
            preprocess=training.preprocess,
            adam=training.adam,
            coefficient_types=tuple(shading.COEFFICIENT_TYPES),
        )
        super().__init__("cuda:ordered" if ordered else "cuda", launcher, stages)
        self._ordered = ordered

    def memory(self) -> int:
        return device_memory(self.launcher.device)

    def hold(self, state: State) -> CudaQueue:
        return CudaQueue(self.launcher, TensorStepper(self, state), self._ordered)
