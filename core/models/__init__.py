"""One file per model; `registry` lists them."""
