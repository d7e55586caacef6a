# Builds the files of page/, and the libraries that they load, into the program. The libraries come from Debian's
# packages, or else from npm. The page works without any of them, and shows as plain text what that one would draw.
set(GEMLET_JAVASCRIPT /usr/share/javascript CACHE PATH "The folder that holds the system's JavaScript libraries")
set(npm_by_default ON)
if(EXISTS /etc/debian_version OR NOT "$ENV{GEMLET_NO_INSTALL}" STREQUAL "")
  set(npm_by_default OFF)
endif()
option(GEMLET_NPM "Let npm fetch those of the chat page's libraries that the system lacks" ${npm_by_default})

set(npm_folder ${CMAKE_CURRENT_BINARY_DIR}/npm)
set(PAGE_FILES "")

function(gemlet_embed name file)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  if(name MATCHES "[.]woff2$")
    file(READ ${file} contents HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" contents "${contents}")
    set(literal "\"${contents}\"")
  else()
    file(READ ${file} contents)
    set(literal "R\"page(${contents})page\"")
  endif()
  set(PAGE_FILES "${PAGE_FILES}      {\"${name}\", ${literal}sv},\n" PARENT_SCOPE)
endfunction()

# Sets `folder` to the one that holds `script`, or to nothing. `npm_path` is that folder's place under node_modules.
function(gemlet_find_page_library name script npm_package npm_path)
  set(folder ${GEMLET_JAVASCRIPT}/${name})
  if(NOT EXISTS ${folder}/${script})
    set(folder ${npm_folder}/node_modules/${npm_path})
  endif()
  if(NOT EXISTS ${folder}/${script} AND GEMLET_NPM)
    message(STATUS "gemlet: asking npm for ${npm_package}")
    file(MAKE_DIRECTORY ${npm_folder})
    execute_process(TIMEOUT 120 OUTPUT_QUIET COMMAND
      npm install --prefix ${npm_folder} --save-exact --ignore-scripts --no-audit --no-fund --fetch-retries=0 ${npm_package})
  endif()
  if(NOT EXISTS ${folder}/${script})
    message(STATUS "gemlet: the chat page will do without ${name}. To add it, install Debian's libjs-${name}, "
      "or npm and pass -DGEMLET_NPM=ON; then run CMake again")
    set(folder "")
  endif()
  set(folder "${folder}" PARENT_SCOPE)
endfunction()

file(GLOB own_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_LIST_DIR}/page ${CMAKE_CURRENT_LIST_DIR}/page/*)
foreach(name ${own_files})
  gemlet_embed(${name} ${CMAKE_CURRENT_LIST_DIR}/page/${name})
endforeach()

gemlet_find_page_library(marked marked.min.js marked@4.2.3 marked)
if(folder)
  gemlet_embed(lib/marked.js ${folder}/marked.min.js)
endif()

gemlet_find_page_library(highlight.js highlight.min.js @highlightjs/cdn-assets@11.9.0 @highlightjs/cdn-assets)
if(folder)
  gemlet_embed(lib/highlight.js ${folder}/highlight.min.js)
endif()

gemlet_find_page_library(katex katex.min.js katex@0.16.22 katex/dist)
if(folder)
  gemlet_embed(lib/katex.js ${folder}/katex.min.js)
  gemlet_embed(lib/katex.css ${folder}/katex.min.css)
  file(GLOB fonts RELATIVE ${folder} ${folder}/fonts/*.woff2)
  foreach(font ${fonts})
    gemlet_embed(lib/${font} ${folder}/${font})
  endforeach()
endif()

configure_file(${CMAKE_CURRENT_LIST_DIR}/page_files.cpp.in page_files.cpp @ONLY)
target_sources(gemlet_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp)
# An edit to the page then compiles nothing else.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# KaTeX's script holds marks of text direction, which GCC takes for a trick to hide code.
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-Wno-bidi-chars>)
