# Builds the examples against the tarball. See docs/installing.md.
cmake_minimum_required(VERSION 3.16)
project(shardwise_examples C CXX)
include_directories(..)

find_package(shardwise 0.1 REQUIRED)

add_executable(c_client c_client.c)
target_link_libraries(c_client shardwise::c)

add_executable(convert_layout convert_layout.cc)
target_link_libraries(convert_layout shardwise::engine)

add_executable(plan_graph plan_graph.cc)
target_link_libraries(plan_graph shardwise::engine)

add_executable(custom_op custom_op.cc)
target_link_libraries(custom_op shardwise::prover)
