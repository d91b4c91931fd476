"""A hook for measuring what communication costs."""

from rushlight._C import Tensor
from rushlight.distributed._bucket import GradBucket
from rushlight.futures import Future

__all__ = ["noop_hook"]


def noop_hook(_: object, bucket: GradBucket) -> Future[Tensor]:
    """Send nothing, so that each rank keeps its own gradients."""
    future: Future[Tensor] = Future()
    future.set_result(bucket.buffer())
    return future
