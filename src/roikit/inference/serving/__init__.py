"""A detector behind HTTP: `POST /predict`, a health route, OpenAPI and a page to try it on."""
