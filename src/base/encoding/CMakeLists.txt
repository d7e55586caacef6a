# A library of its own, so that the kernels and their tests can be built where there is no ICU.
find_package(ICU REQUIRED COMPONENTS uc)

gemlet_layer(encoding
  PUBLIC gemlet_base
  PRIVATE ICU::uc)
