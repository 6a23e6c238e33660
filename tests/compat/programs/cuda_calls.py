"""Names CUDA in many ways, in a thread and in a spawned child too."""

import io
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import gsplat
import torch


def allocate():
    assert gsplat.__name__ == "splatwise"
    return torch.ones(2, device="cuda")


if __name__ == "__main__":
    generator = torch.Generator("cuda").manual_seed(0)
    assert isinstance(generator, torch.Generator)
    x = torch.rand(2, generator=generator, device=0)
    torch.save(x, saved := io.BytesIO())
    saved.seek(0)
    for tensor in [
        x.to(device="cuda:1", dtype=torch.float64),
        x.pin_memory().cuda(non_blocking=True),
        x.new_zeros(3, device="cuda"),
        torch.as_tensor([1], device=torch.device("cuda")),
        torch.cuda.FloatTensor(3),
        torch.nn.Linear(2, 2).cuda().to("cuda")(x),
        torch.load(saved, map_location="cuda", weights_only=True),
        torch.compile(lambda x: x + torch.ones(2, device="cuda"), backend="eager", fullgraph=True)(
            x
        ),
        ThreadPoolExecutor().submit(allocate).result(),
    ]:
        assert tensor.is_cpu

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    with torch.cuda.device(0), torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.empty_cache()
    end.record()
    assert start.elapsed_time(end) >= 0
    assert 0 < torch.cuda.memory_allocated() <= torch.cuda.max_memory_allocated()
    assert not torch.cuda.is_available()

    child = multiprocessing.get_context("spawn").Process(target=allocate)
    child.start()
    child.join()
    print("child", child.exitcode)
