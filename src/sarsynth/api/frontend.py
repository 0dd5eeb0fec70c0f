"""Serves the web page, whose files are in static/, and the API reference. Both work offline."""

from pathlib import Path

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles

from sarsynth.api import form_defaults

_STATIC_DIRECTORY = Path(__file__).parent / "static"
_SWAGGER_UI_PATH = "/static/swagger-ui"
# Images need `blob:` because they are fetched with the API key. Reports have inline styles.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' blob: data:; style-src 'self' 'unsafe-inline'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


def install_frontend(app: FastAPI) -> None:
    """Serve index.html at `/`, Swagger UI at `/docs`, and their assets under `/static`."""
    app.add_api_route("/", _get_index_page, name="page", include_in_schema=False)
    app.add_api_route("/docs", _get_docs_page, name="docs", include_in_schema=False)
    app.include_router(form_defaults.router)
    app.mount(_SWAGGER_UI_PATH, StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", StaticFiles(directory=_STATIC_DIRECTORY))


def _get_index_page() -> FileResponse:
    headers = {"Content-Security-Policy": _CONTENT_SECURITY_POLICY}
    return FileResponse(_STATIC_DIRECTORY / "index.html", headers=headers)


def _get_docs_page() -> HTMLResponse:
    return get_swagger_ui_html(
        openapi_url="/openapi.json",
        title="sarsynth API",
        swagger_js_url=f"{_SWAGGER_UI_PATH}/swagger-ui-bundle.js",
        swagger_css_url=f"{_SWAGGER_UI_PATH}/swagger-ui.css",
        swagger_favicon_url="data:,",
    )
