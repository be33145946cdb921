"""The studio's page, and a server that only this computer can reach."""

import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr
import torch
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response

from polymorph.checkpoints.locate import load
from polymorph.checkpoints.model_file import Model
from polymorph.errors import PolymorphError
from polymorph.models.generator import Generator
from polymorph.models.polymorphic import PolymorphicGAN
from polymorph.runtime.progress import log
from polymorph.studio import explore, label, translate

MAX_UPLOAD = "100mb"
_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' blob: data:; frame-ancestors 'none'"
_OUTSIDE = re.compile(
    rb'<(script|link)\b[^<>]*(?:src|href)="https?://(?!127\.0\.0\.1|localhost)[^<>]*>(?:\s*</script>)?'
)
_CSS = """
.result img { image-rendering: pixelated; }
.recipe textarea { font-family: monospace; font-size: 12px; }
"""


def build_page(model: Model, name: str, results: Path, directions: Path) -> gr.Blocks:
    page = gr.Blocks(title="Polymorph studio", analytics_enabled=False, delete_cache=(600, 3600))
    with page:
        gr.Markdown("## Polymorph studio")
        if isinstance(model, PolymorphicGAN):
            with gr.Tab("Explore"):
                explore.build(page, explore.Explorer(model, name, directions))
        with gr.Tab("Translate"):
            translate.build(model, name, results)
        if isinstance(model, PolymorphicGAN):
            with gr.Tab("Label") as tab:
                label.build(tab, model, name, results)
    return page


async def _keep_local(
    request: Request, respond: Callable[[Request], Awaitable[Response]]
) -> Response:
    """Gradio's page links to font and script hosts, and it redirects and proxies to addresses."""
    if "://" in request.url.path or "/proxy=" in request.url.path:
        return Response(status_code=403)
    response = await respond(request)
    if request.url.path == "/":
        page = b"".join([part async for part in response.body_iterator])  # type: ignore[attr-defined]
        response = Response(_OUTSIDE.sub(b"", page), response.status_code, media_type="text/html")
    response.headers["Content-Security-Policy"] = _POLICY
    return response


def serve(name: str, port: int | None, device: torch.device, directions: str | Path) -> None:
    """Run until interrupted. Uploads and results live in a folder that is then removed."""
    model = load(name, device).requires_grad_(False)
    if isinstance(model, Generator) and not isinstance(model, PolymorphicGAN):
        log.info("A baseline has no morph maps, so the studio can only translate with it.")
    with TemporaryDirectory(prefix="polymorph-studio-") as folder:
        # Gradio serves this folder and no other, whatever the environment asks of it.
        os.environ.update(
            GRADIO_TEMP_DIR=folder, GRADIO_ALLOWED_PATHS="", GRADIO_ANALYTICS_ENABLED="False"
        )
        page = build_page(model, name, Path(folder), Path(directions))
        guards = [
            Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
            Middleware(BaseHTTPMiddleware, dispatch=_keep_local),
        ]
        try:
            _, address, _ = page.launch(
                server_name="127.0.0.1",
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                enable_monitoring=False,
                quiet=True,
                prevent_thread_lock=True,
                max_file_size=MAX_UPLOAD,
                footer_links=[],
                theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
                css=_CSS,
                app_kwargs={"middleware": guards},
            )
        except (OSError, OverflowError) as error:
            raise PolymorphError(
                f"The port {port} cannot be used. Choose another --port."
            ) from error
        log.info(f"The studio is at {address} until you press Ctrl-C.")
        page.block_thread()
