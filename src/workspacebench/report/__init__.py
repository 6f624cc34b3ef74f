"""Results as typed objects, tables, figures and a page. Nothing here needs torch."""
