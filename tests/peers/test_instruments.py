"""The instruments count what they claim to count."""

import numpy as np
import pytest

from harness.instruments import count_launches, fma, fma_rate, launches
from tests.peers.support import available


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_cpu_load_does_the_work_that_is_counted(dtype):
    pytest.importorskip("numba")
    from harness.instruments.fma_cpu import cpu_load

    call, instructions = cpu_load(dtype, slope=1, offset=1)  # every multiply-add then adds one
    assert call() == instructions


def test_the_rate_is_the_work_over_the_best_time(monkeypatch):
    monkeypatch.setattr(fma, "cuda_load", lambda *arguments: (lambda: 0.0, 1000))
    times = iter([4.0, 2.0] + [3.0] * fma.SAMPLES)
    monkeypatch.setattr(fma, "seconds", lambda call: next(times))
    assert fma_rate("cuda:0", "float32") == 500


@pytest.mark.parametrize(
    ("call", "named"),
    [
        (lambda: fma_rate("gpu", "float32"), "device"),
        (lambda: fma_rate("cpu", "float16"), "dtype"),
        (lambda: count_launches("numpy", list), "framework"),
    ],
)
def test_a_wrong_argument_is_named(call, named):
    with pytest.raises(ValueError, match=named):
        call()


@pytest.mark.parametrize("framework", ["jax", "torch"])
def test_no_kernel_is_an_error_rather_than_a_count(framework):
    pytest.importorskip(framework)
    with pytest.raises(RuntimeError, match=r"GPU|CUPTI"):
        count_launches(framework, list)


def test_a_jax_trace_counts_each_kernel_once():
    jax = pytest.importorskip("jax")
    profile = jax.profiler.ProfileData.from_text_proto("""
        planes {
          name: "/device:GPU:0"
          lines { name: "Stream #13(Compute)" events { metadata_id: 1 } events { metadata_id: 1 } }
          lines { name: "Stream #14(MemcpyD2H)" events { metadata_id: 2 } }
          lines { name: "XLA Ops" events { metadata_id: 1 } }
          event_metadata { key: 1 value { id: 1 name: "loop_add_fusion" } }
          event_metadata { key: 2 value { id: 2 name: "MemcpyD2H" } }
        }
        planes {
          name: "/host:CPU"
          lines { name: "Stream" events { metadata_id: 1 } }
          event_metadata { key: 1 value { id: 1 name: "cuLaunchKernel" } }
        }""")
    assert launches.count_kernels(launches.stream_events(profile)) == 2


@pytest.mark.gpu
def test_the_gpu_load_does_the_work_that_is_counted():
    available("handwritten", "cuda")
    call, instructions = fma.cuda_load(0, "float32", slope=1, offset=1)
    assert (call() - np.arange(fma.CUDA_CHAINS).sum()) * fma.CUDA_THREADS == instructions


@pytest.mark.gpu
def test_kernels_inside_a_cuda_graph_are_counted():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("torch finds no CUDA device")
    x, graph = torch.ones(8, device="cuda").add_(1), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(7):
            x.add_(1)
    assert count_launches("torch", lambda: (graph.replay(), x.add_(1), x.cpu())) == 8
