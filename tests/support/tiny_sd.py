"""Stable Diffusion with random weights: tiny, at full size, and as a single-file checkpoint."""

import re
import string

import torch
from diffusers import AutoencoderKL, PNDMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTokenizer


def create_tiny_pipeline():
    """Return the same random pipeline on every call. Its tokenizer has one token per letter."""
    torch.manual_seed(0)
    characters = string.ascii_lowercase + ","
    word_endings = [f"{character}</w>" for character in characters]
    tokens = ["<|startoftext|>", "<|endoftext|>", *characters, *word_endings]
    text_config = CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        bos_token_id=0,
        eos_token_id=1,
    )
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return StableDiffusionPipeline(
        vae=AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[8] * 4,
            norm_num_groups=4,
        ),
        unet=UNet2DConditionModel(
            sample_size=8,
            down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
            up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
            block_out_channels=[16, 32],
            layers_per_block=1,
            norm_num_groups=4,
            cross_attention_dim=32,
            attention_head_dim=2,
        ),
        text_encoder=CLIPTextModel(text_config),
        tokenizer=CLIPTokenizer(vocab=vocabulary, merges=[], model_max_length=77),
        scheduler=PNDMScheduler(
            beta_start=0.00085,
            beta_end=0.012,
            beta_schedule="scaled_linear",
            skip_prk_steps=True,
            steps_offset=1,
        ),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )


def create_full_size_networks():
    """Return the networks of Stable Diffusion 1.5 by component name, with random weights."""
    text_config = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12)
    return {
        "unet": UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
        "vae": AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=[128, 256, 512, 512],
            layers_per_block=2,
            sample_size=512,
        ),
        "text_encoder": CLIPTextModel(text_config),
    }


# Each rule is a (pattern, replacement) pair for `re.sub`, from a diffusers key to a CompVis key.
# The rules apply in order, and their block indices hold for the tiny pipeline only.
_RESNET_KEY_RULES = [
    (r"(resnets\.\d\.)norm1", r"\1in_layers.0"),
    (r"(resnets\.\d\.)conv1", r"\1in_layers.2"),
    (r"(resnets\.\d\.)norm2", r"\1out_layers.0"),
    (r"(resnets\.\d\.)conv2", r"\1out_layers.3"),
    ("time_emb_proj", "emb_layers.1"),
    ("conv_shortcut", "skip_connection"),
]
_UNET_KEY_RULES = [
    *_RESNET_KEY_RULES,
    (r"time_embedding\.linear_(\d)", lambda match: f"time_embed.{2 * int(match[1]) - 2}"),
    ("^conv_in", "input_blocks.0.0"),
    ("^conv_norm_out", "out.0"),
    ("^conv_out", "out.2"),
    (r"down_blocks\.0\.downsamplers\.0\.conv", "input_blocks.2.0.op"),
    (r"down_blocks\.(\d)\.resnets\.0", lambda match: f"input_blocks.{2 * int(match[1]) + 1}.0"),
    (r"down_blocks\.0\.attentions\.0", "input_blocks.1.1"),
    (r"mid_block\.resnets\.(\d)", lambda match: f"middle_block.{2 * int(match[1])}"),
    (r"mid_block\.attentions\.0", "middle_block.1"),
    (r"up_blocks\.0\.upsamplers\.0", "output_blocks.1.1"),
    (
        r"up_blocks\.(\d)\.resnets\.(\d)",
        lambda match: f"output_blocks.{2 * int(match[1]) + int(match[2])}.0",
    ),
    (r"up_blocks\.1\.attentions\.(\d)", lambda match: f"output_blocks.{2 + int(match[1])}.1"),
]
_VAE_KEY_RULES = [
    ("conv_norm_out", "norm_out"),
    (r"down_blocks\.(\d)", r"down.\1"),
    (r"up_blocks\.(\d)", lambda match: f"up.{3 - int(match[1])}"),
    (r"mid_block\.resnets\.(\d)", lambda match: f"mid.block_{int(match[1]) + 1}"),
    (r"mid_block\.attentions\.0", "mid.attn_1"),
    ("resnets", "block"),
    (r"(down|up)samplers\.0", r"\1sample"),
    ("group_norm", "norm"),
    (r"to_out\.0", "proj_out"),
    ("to_([qkv])", r"\1"),
]
_TEXT_ENCODER_KEY_RULES = [("^text_model.", "")]


def convert_to_single_file(pipeline):
    """Return the state dict of `pipeline` with the keys of CompVis's single-file checkpoints."""
    state_dict = {}
    for prefix, module, rules in (
        ("model.diffusion_model.", pipeline.unet, _UNET_KEY_RULES),
        ("first_stage_model.", pipeline.vae, _VAE_KEY_RULES),
        (
            "cond_stage_model.transformer.text_model.",
            pipeline.text_encoder,
            _TEXT_ENCODER_KEY_RULES,
        ),
    ):
        for name, tensor in module.state_dict().items():
            for pattern, replacement in rules:
                name = re.sub(pattern, replacement, name)
            # CompVis stores the VAE's attention projections as 1 x 1 convolutions.
            is_projection = "mid.attn_1" in name and tensor.ndim == 2
            state_dict[prefix + name] = tensor[:, :, None, None] if is_projection else tensor
    return state_dict
