# Tiled segmentation of thin cracks, for CrackForest (Limeng Cui, Yong Shi and co-authors): 118
# images of roads in images/, with masks of 0 and 255 in masks/.
#
#   pixelrail run examples/cracks-tiled.yaml --set data.path=PATH/TO/cracks
#
# Expected on test: crack IoU 0.56, mean IoU 0.78.
data:
  path: cracks
  mask_values: {road: 0, crack: 255}
preprocess:
  tile: 256
