gemlet_layer(base PUBLIC fmt::fmt Threads::Threads)

# The public headers lie below every layer.
gemlet_check_includes(gemlet_base ${PROJECT_SOURCE_DIR}/include)
