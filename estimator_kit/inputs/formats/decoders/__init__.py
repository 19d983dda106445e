"""One decoder for each family of image formats. Each returns a `Raster`."""
