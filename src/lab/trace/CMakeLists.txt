gemlet_layer(trace PUBLIC gemlet_checkpoint gemlet_os gemlet_base)
