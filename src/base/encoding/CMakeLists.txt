find_package(ICU REQUIRED COMPONENTS uc)

gemlet_layer(encoding
  PUBLIC gemlet_base
  PRIVATE ICU::uc)
