name: structnoise
display_name: structnoise
contributions:
  commands:
    - id: structnoise.read
      title: Open a structnoise result
      python_name: structnoise_infer.napari.reader:get_reader
    - id: structnoise.widget
      title: Denoise and measure
      python_name: structnoise_infer.napari.widget:DenoiseWidget
  readers:
    - command: structnoise.read
      filename_patterns: ["*.zarr", "*.ome.tif"]
      accepts_directories: true
  widgets:
    - command: structnoise.widget
      display_name: Denoise and measure
