"""How each kind of operation is laid on the lanes: what that costs, its weights and its commands."""

from byoc.accelerators.npu import operations
from byoc.accelerators.npu.config import Config
from byoc.accelerators.npu.mappings.base import Job, Mapping
from byoc.accelerators.npu.mappings.matrices import ProductMapping, TranspositionMapping
from byoc.accelerators.npu.mappings.pixels import ElementwiseMapping, SoftmaxMapping
from byoc.accelerators.npu.mappings.resampling import ResamplingMapping
from byoc.accelerators.npu.mappings.windows import SlidingMapping

_KINDS: dict[type[operations.Operation], type[Mapping]] = {
    operations.Sliding: SlidingMapping,
    operations.Elementwise: ElementwiseMapping,
    operations.MatrixProduct: ProductMapping,
    operations.Transposition: TranspositionMapping,
    operations.Resampling: ResamplingMapping,
    operations.Softmax: SoftmaxMapping,
}


def best_mapping(config: Config, operation: operations.Operation, may_fold: bool = True) -> Mapping:
    """The quickest that sums over the whole kernel at once. Folding needs tiles with all channels."""
    return _KINDS[type(operation)].best(config, operation, may_fold)


__all__ = ["Job", "Mapping", "best_mapping"]
