"""Low-rank adapters (LoRA; Hu et al., 2021) that are merged into their network after training."""

from peft import LoraConfig, inject_adapter_in_model
from peft.tuners.lora import LoraLayer
from torch import nn

_RANK = 64
# The blocks that a U-Net and its ControlNet have in common, and the U-Net's decoder.
_ADAPTED_BLOCKS = ("down_blocks.", "mid_block.", "up_blocks.")


def count_adapter_parameters(network: nn.Module) -> int:
    """Return the number of parameters that `add_adapters` adds to `network`."""
    weights = [layer.weight for layer in _list_adapted_layers(network).values()]
    return sum(_RANK * (len(weight) + weight[0].numel()) for weight in weights)


def add_adapters(network: nn.Module) -> None:
    """Add a trainable adapter to each linear layer and convolution, and freeze all the rest."""
    config = LoraConfig(
        r=_RANK, lora_alpha=_RANK, target_modules=list(_list_adapted_layers(network))
    )
    inject_adapter_in_model(config, network)
    for layer in network.modules():
        if isinstance(layer, LoraLayer):
            # Autocast converts the input anyway, and an fp32 copy of it costs memory.
            layer.cast_input_dtype_enabled = False


def merge_adapters(network: nn.Module) -> None:
    """Add each adapter's product to its layer's weight, and restore the original layers."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, LoraLayer):
            layer.merge()
            network.set_submodule(name, layer.get_base_layer())
    del network.peft_config


def _list_adapted_layers(network: nn.Module) -> dict[str, nn.Linear | nn.Conv2d]:
    return {
        name: layer
        for name, layer in network.named_modules()
        if name.startswith(_ADAPTED_BLOCKS) and isinstance(layer, nn.Linear | nn.Conv2d)
    }
