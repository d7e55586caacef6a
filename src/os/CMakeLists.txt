gemlet_layer(os PUBLIC gemlet_base)
