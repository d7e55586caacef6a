gemlet_layer(model
  FOLDERS towers
  PUBLIC gemlet_backend gemlet_checkpoint gemlet_os gemlet_base)
