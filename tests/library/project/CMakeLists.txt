# A user's project of two models. KIND is the target to link: static, shared, or else the plain one.
cmake_minimum_required(VERSION 3.18)
project(two_models C)

add_executable(both both.c)
foreach(model digits Total)
  find_package(${model} CONFIG REQUIRED)
  find_package(${model} CONFIG REQUIRED) # as a second folder of a project would
  if(KIND)
    target_link_libraries(both PRIVATE ${model}::${KIND})
  else()
    target_link_libraries(both PRIVATE ${model}::${model})
  endif()
endforeach()
target_compile_definitions(both PRIVATE DIGITS_FILE="${digits_WEIGHTS}" TOTAL_FILE="${Total_WEIGHTS}")
