gemlet_layer(trace PUBLIC gemlet_checkpoint)
