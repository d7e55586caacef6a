gemlet_layer(os PUBLIC gemlet_base PRIVATE ${CMAKE_DL_LIBS})
