"""The napari plugin: a reader of results, and a widget that previews, denoises and measures.

Nothing else imports this package, and it uses only structnoise's public names.
"""
