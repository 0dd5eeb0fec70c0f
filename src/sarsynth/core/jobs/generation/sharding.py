"""Divides a large generation into shards. The cost of a slice is its pixels times its steps."""

from sarsynth.core.jobs.generation.spec import GenerationShardSpec, GenerationSpec, LayoutSpec

_SHARD_COST = 16 * 512 * 512 * 16  # 16 slices of 512 x 512 pixels at 16 steps
_MIN_COUNTED_PIXELS = 128 * 128  # a smaller slice still costs a network call for each step
_MAX_SHARD_SLICES = 256


def is_single_shard(spec: GenerationSpec) -> bool:
    """Return whether the whole request costs at most one shard."""
    cost = sum(_compute_slice_cost(spec, layout) for layout in spec.list_layouts())
    return cost * spec.count <= _SHARD_COST


def split_into_shards(spec: GenerationSpec) -> list[GenerationShardSpec]:
    """Return shards of consecutive slices, each with only the layouts that it needs."""
    layouts = spec.list_layouts()
    slice_count = len(layouts) * spec.count
    shards = []
    start = cost = 0
    for index in range(slice_count):
        layout_index = index // spec.count
        cost += _compute_slice_cost(spec, layouts[layout_index])
        if cost >= _SHARD_COST or index + 1 == slice_count:
            first_layout = start // spec.count
            shard_layouts = layouts[first_layout : layout_index + 1]
            request = spec.model_copy(update={"boxes": None, "layouts": shard_layouts})
            shards.append(
                GenerationShardSpec(
                    request=request, first_layout=first_layout, start=start, stop=index + 1
                )
            )
            start, cost = index + 1, 0
    return shards


def _compute_slice_cost(spec: GenerationSpec, layout: LayoutSpec) -> int:
    width, height = spec.get_size(layout)
    cost = max(width * height, _MIN_COUNTED_PIXELS) * (spec.steps or 1)
    return max(cost, _SHARD_COST // _MAX_SHARD_SLICES)
