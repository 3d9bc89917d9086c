# A U-Net at 128 pixels for the trimaps of Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar).
# The path is the directory with images/ and annotations/, unpacked as published, or a manifest.
#
#   pixelrail run examples/pets-unet.yaml --set data.path=PATH/TO/pets
#
# Expected on test, from a subset of 1,256 images: pixel accuracy 0.90, mean IoU 0.73.
data:
  path: pets
  mask_values: {pet: 1, background: 2, border: 3}
preprocess:
  resize: 128
model:
  backbone: resnet18
train:
  optimizer: adam
  epochs: 12
