"""Self-contained HTML pages: Python turns graphs into tables, and the scripts in `assets` draw them."""
