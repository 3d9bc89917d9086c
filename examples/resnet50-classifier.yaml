# A ResNet-50 classifier for TrashNet (Gary Thung and Mindy Yang): 2,527 images,
# one directory per class.
#
#   pixelrail run examples/resnet50-classifier.yaml --set data.path=PATH/TO/dataset-resized
#
# Expected on test: accuracy 0.89 to 0.90.
data:
  path: trashnet
preprocess:
  crop: 224
model:
  backbone: resnet50
train:
  epochs: 10
  patience: 10
gate:
  min: 0.85
