"""StyleGAN2 as its paper states it: slow, with a kernel for each image and explicit zeros."""

import math

import torch
from torch.nn import functional as F


def activate(x, gain=1.0, clamp=None):
    x = F.leaky_relu(x, 0.2) * math.sqrt(2) * gain
    return x if clamp is None else x.clamp(-clamp * gain, clamp * gain)


def dense(layer, x, rate=1.0):
    return x @ (layer.weight.T * rate / math.sqrt(x.shape[1])) + layer.bias * rate


def stuff_zeros(x):
    out = x.new_zeros(*x.shape[:2], 2 * x.shape[2], 2 * x.shape[3])
    out[:, :, ::2, ::2] = x
    return out


def blur(x, before, after):
    taps = x.new_tensor([1, 3, 3, 1]) / 8
    x = F.pad(x, (before, after, before, after))
    rows = sum(t * x[:, :, i : x.shape[2] - 3 + i] for i, t in enumerate(taps))
    return sum(t * rows[:, :, :, i : x.shape[3] - 3 + i] for i, t in enumerate(taps))


def modulated(layer, x, w):
    outputs = []
    for image, style in zip(x[:, None], dense(layer.style, w), strict=True):
        kernel = layer.weight * style[None, :, None, None]
        kernel = kernel / (kernel.square().sum(dim=(1, 2, 3), keepdim=True) + 1e-8).sqrt()
        if layer.low_pass is None:
            outputs.append(F.conv2d(image, kernel, padding=1))
        else:
            outputs.append(F.conv2d(4 * blur(stuff_zeros(image), 3, 2), kernel.flip(2, 3)))
    y = torch.cat(outputs) + layer.bias[:, None, None]
    if layer.stored_noise is not None:
        y = y + layer.noise_strength * layer.stored_noise
    return activate(y, clamp=layer.clamp)


def to_image(layer, x, w):
    scaled = x * dense(layer.style, w)[:, :, None, None] / math.sqrt(x.shape[1])
    y = F.conv2d(scaled, layer.weight[:, :, None, None], layer.bias)
    return y if layer.clamp is None else y.clamp(-layer.clamp, layer.clamp)


def mapping(network, z):
    x = z / (z.square().mean(dim=1, keepdim=True) + 1e-8).sqrt()
    for layer in network.layers:
        x = activate(dense(layer, x, 0.01))
    return x


def synthesis(core, ws):
    x, image = core.constant.expand(len(ws), -1, -1, -1), None
    for i, layer in enumerate(core.convs):
        x = modulated(layer, x, ws[:, i])
        if i % 2 == 0:
            y = to_image(core.to_images[i // 2], x, ws[:, i + 1])
            image = y if image is None else y + 4 * blur(stuff_zeros(image), 2, 1)
    return image


def conv(layer, x, **options):
    return F.conv2d(x, layer.weight / math.sqrt(layer.weight[0].numel()), layer.bias, **options)


def discriminator(network, images):
    clamp, half = network.spec.clamp, math.sqrt(0.5)
    x = activate(conv(network.from_image, images), clamp=clamp)
    for block in network.blocks:
        y = activate(conv(block.first, x, padding=1), clamp=clamp)
        y = activate(conv(block.second, blur(y, 2, 2), stride=2), half, clamp)
        x = y + half * conv(block.skip, blur(x, 1, 1), stride=2)
    groups = len(x) // min(len(x), network.spec.group)
    spreads = [(x[i::groups].var(dim=0, correction=0) + 1e-8).sqrt().mean() for i in range(groups)]
    extra = torch.stack([spreads[i % groups].expand(1, 4, 4) for i in range(len(x))])
    x = activate(conv(network.conv, torch.cat([x, extra], dim=1), padding=1), clamp=clamp)
    return dense(network.logit, activate(dense(network.dense, x.flatten(1))))
