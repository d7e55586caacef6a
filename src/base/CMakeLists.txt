gemlet_layer(base
  SOURCES cgroup.cpp dequantize.cpp direct_reader.cpp file.cpp machine.cpp memory.cpp output_file.cpp stored_tensor.cpp
          thread_pool.cpp units.cpp weight_format.cpp
  PUBLIC fmt::fmt-header-only Threads::Threads)
