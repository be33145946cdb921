"""Time our StyleGAN2 against NVIDIA's, alternately, with equal architecture, precision and threads.

Give the path of a checkout of NVlabs/stylegan3 that lies outside this project.
"""

import argparse
import sys
import tempfile
import time
from statistics import median

import lightning
import numpy as np
import torch
from PIL import Image

import polymorph
from polymorph.hardware import describe, pick_device
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.settings import ModelSettings
from polymorph.training import MultiDomainDataModule, PolymorphicGANModule
from polymorph.training.assembly import gan_spec
from polymorph.training.cluster import synchronize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checkout")
parser.add_argument("work", choices=["sampling", "compiled", "training"])
parser.add_argument("--device", type=pick_device, default="auto")
parser.add_argument("--rounds", type=int, default=5)
args = parser.parse_args()
sys.path.insert(0, args.checkout)
from training import loss as peer_loss  # noqa: E402
from training import networks_stylegan2 as peer  # noqa: E402


def timed(work):
    synchronize(args.device)
    start = time.perf_counter()
    work()
    synchronize(args.device)
    return time.perf_counter() - start


def peer_networks(size, settings):
    shape = {
        "img_resolution": size,
        "img_channels": 3,
        "c_dim": 0,
        "num_fp16_res": 0,
        "conv_clamp": None,
    }
    shape |= {"channel_base": settings.channel_base, "channel_max": settings.channel_max}
    generator = peer.Generator(
        z_dim=512, w_dim=512, fused_modconv_default="inference_only", **shape
    )
    return generator.to(args.device), peer.Discriminator(**shape).to(args.device)


@torch.no_grad()
def sampling():
    settings = ModelSettings(channel_base=16384)
    theirs = peer_networks(256, settings)[0].eval()
    ours = PolymorphicGAN(gan_spec(settings, ("a",), 256, 3)).to(args.device).eval()
    if args.work == "compiled":
        ours.core.compile()
    z = torch.randn(4, 512, device=args.device)
    works = {
        "ours": lambda: ours.render(ours.map(z), "a"),
        # The peer has two ways to modulate, and the faster one counts.
        "fused": lambda: theirs(z, None, noise_mode="const", fused_modconv=True),
        "unfused": lambda: theirs(z, None, noise_mode="const", fused_modconv=False),
    }
    rounds = [{name: timed(work) for name, work in works.items()} for _ in range(args.rounds + 1)]
    seconds = {name: median(each[name] for each in rounds[1:]) for name in works}
    return 4 / seconds["ours"], 4 / min(seconds["fused"], seconds["unfused"])


def training():
    """The peer steps right after us. Steps 0, 4 and 1 hold both, one and no regulariser."""
    settings = ModelSettings(channel_base=4096, channel_max=128, augment=False)
    generator, critic = peer_networks(64, settings)
    average = peer_networks(64, settings)[0].requires_grad_(False)
    loss = peer_loss.StyleGAN2Loss(
        args.device, generator, critic, r1_gamma=1, style_mixing_prob=0.9, pl_weight=2
    )
    nets = {"G": generator.requires_grad_(False), "D": critic.requires_grad_(False)}
    optimizers = {
        name: torch.optim.Adam(net.parameters(), 0.002, (0.0, 0.99)) for name, net in nets.items()
    }
    reals, labels = (
        torch.randn(16, 3, 64, 64, device=args.device),
        torch.zeros(16, 0, device=args.device),
    )

    def peer_step(step):
        for phase, every in (("Gmain", 1), ("Greg", 4), ("Dmain", 1), ("Dreg", 16)):
            if step % every == 0:
                nets[phase[0]].requires_grad_(True)
                z = torch.randn(16, 512, device=args.device)
                loss.accumulate_gradients(phase, reals, labels, z, labels, every, 0)
                nets[phase[0]].requires_grad_(False)
                optimizers[phase[0]].step()
                optimizers[phase[0]].zero_grad()
        for averaged, live in zip(average.parameters(), generator.parameters(), strict=True):
            averaged.copy_(live.lerp(averaged, 0.99))

    seconds = {name: {0: [], 4: [], 1: []} for name in ("ours", "peer")}

    class Alternate(lightning.Callback):
        def on_train_batch_start(self, trainer, module, *rest):
            self.step = module.steps = (0, 4, 1)[trainer.global_step % 3]
            self.start = time.perf_counter()

        def on_train_batch_end(self, trainer, module, *rest):
            synchronize(args.device)
            seconds["ours"][self.step].append(time.perf_counter() - self.start)
            seconds["peer"][self.step].append(timed(lambda: peer_step(self.step)))

    with tempfile.TemporaryDirectory() as folder:
        for i, pixels in enumerate(np.random.randint(256, size=(20, 64, 64, 3), dtype=np.uint8)):
            Image.fromarray(pixels).save(f"{folder}/{i}.png")
        data = MultiDomainDataModule(
            polymorph.prepare({"a": folder}, f"{folder}/data", 64), batch_size=16
        )
        quiet = dict.fromkeys(
            ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
        )
        trainer = lightning.Trainer(
            accelerator=args.device.type,
            devices=1,
            max_steps=3 * args.rounds + 3,
            callbacks=[Alternate()],
            **quiet,
        )
        trainer.fit(PolymorphicGANModule(data, settings), data)
    cycle = {0: 1, 4: 3, 1: 12}  # How often each kind comes in 16 steps.
    return [
        16 * 16 / sum(n * median(each[k][1:]) for k, n in cycle.items())
        for each in seconds.values()
    ]


ours, theirs = training() if args.work == "training" else sampling()
print(
    f"{describe(args.device)}: ours {ours:.2f} images/s, peer {theirs:.2f}, {ours / theirs:.2f} ×"
)
