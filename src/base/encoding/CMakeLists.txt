find_package(ICU REQUIRED COMPONENTS uc)

gemlet_layer(encoding
  PUBLIC gemlet_os
  PRIVATE ICU::uc)
