"""`python -m mrcnn_fpn` is the `mrcnn-fpn` command."""

from mrcnn_fpn.cli import main

raise SystemExit(main())
