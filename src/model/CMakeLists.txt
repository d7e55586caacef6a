gemlet_layer(model
  SOURCES attention.cpp decoder.cpp decoder_layer.cpp expert_cache.cpp expert_pool.cpp experts.cpp kv_cache.cpp
          per_layer_inputs.cpp
  PUBLIC gemlet_backend gemlet_checkpoint)
