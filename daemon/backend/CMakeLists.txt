powerinfer_library(backend PUBLIC protocol PRIVATE Boost::headers ${CMAKE_DL_LIBS})
target_compile_definitions(backend PRIVATE BOOST_DLL_USE_STD_FS)
