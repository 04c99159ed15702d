"""One module for each subcommand of `mrcnn-fpn`."""
