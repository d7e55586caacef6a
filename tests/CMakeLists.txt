if(GEMLET_TESTS)
  find_package(GTest REQUIRED)
  include(${PROJECT_SOURCE_DIR}/cmake/RapidCheck.cmake)
  add_library(gemlet_test_support INTERFACE)
  target_include_directories(gemlet_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(gemlet_test_support INTERFACE gemlet_os GTest::gmock GTest::gtest_main rapidcheck)
endif()

# The folders mirror those of src/.
file(GLOB folders CONFIGURE_DEPENDS */CMakeLists.txt */*/CMakeLists.txt)
foreach(folder ${folders})
  get_filename_component(folder ${folder} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
