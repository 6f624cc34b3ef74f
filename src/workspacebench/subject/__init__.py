"""The model under study: loading, rendering, capture and sampling."""
