# Fails if a layer includes what it may not. Layers.cmake makes this a step of the build, as:
#   cmake -DROOT=/the/project -DFOLDER=src/text -DLAYERS=text,base -P CheckIncludes.cmake
cmake_minimum_required(VERSION 3.22)

set(posix_folders "arpa|asm|linux|mach|mach-o|net|netinet|sys")
set(posix_files dirent dlfcn fcntl fnmatch glob langinfo malloc netdb poll pthread pwd sched signal
  spawn termios unistd)
list(JOIN posix_files "|" posix_files)
set(posix_header "^((${posix_folders})/.*|(${posix_files})\\.h|csignal)$")

# Where those headers are allowed. A port to another system has these to write; add to src/os rather than to this list.
set(posix_users
  src/os/
  src/media/decode/ # A program of its own, which links no layer.
  src/backend/cpu/instruction_sets.cpp
  src/cli/commands/serve.cpp
  src/cli/input.cpp
  src/cli/standard_input.cpp
  src/media/child_process.
  src/media/ffmpeg.cpp
  src/media/protocol.h
  src/media/source.cpp
  src/server/access.cpp
  src/server/http.cpp)
list(JOIN posix_users "|" posix_users)

string(REPLACE "," ";" layers "${LAYERS}")
set(allowed gemlet ${layers})
list(JOIN allowed "/, " allowed_words)

set(breaches "")
set(folder ${ROOT}/${FOLDER})
file(GLOB_RECURSE files RELATIVE ${ROOT} ${folder}/*.h ${folder}/*.cpp ${folder}/*.cu ${folder}/*.cuh)
foreach(file IN LISTS files)
  file(STRINGS ${ROOT}/${file} lines REGEX "^ *# *include *[\"<]")
  string(REGEX MATCHALL "include *[\"<][^\">]+" includes "${lines}")
  list(TRANSFORM includes REPLACE "^include *[\"<]" "")
  foreach(header IN LISTS includes)
    string(REGEX MATCH "^[^/]+" layer ${header})
    if(header MATCHES "(^|/)\\.\\./")
      string(APPEND breaches "\n  ${file} includes ${header}, but a header is named from src/ or include/")
    elseif(IS_DIRECTORY ${ROOT}/src/${layer} AND NOT layer IN_LIST allowed)
      string(APPEND breaches "\n  ${file} includes ${header}, but may include only ${allowed_words}/")
    elseif(header MATCHES "${posix_header}" AND NOT file MATCHES "^(${posix_users})")
      string(APPEND breaches "\n  ${file} includes <${header}>, but calls to the system belong in src/os")
    endif()
  endforeach()
endforeach()

if(breaches)
  message(FATAL_ERROR "${FOLDER} breaks the layout. A layer may include only the layers that it links, and a front end "
    "sees the engine through include/gemlet alone.${breaches}")
endif()
