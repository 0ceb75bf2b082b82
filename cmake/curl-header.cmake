# scripts/windows-libraries adds this to curl's build, where reading windows.h for each file takes most of the time.
function(precompile_curl_header)
  if(TARGET libcurl)
    # In later versions this name stands for other targets, which are left as they are.
    get_target_property(aliased libcurl ALIASED_TARGET)
    if(NOT aliased)
      target_precompile_headers(libcurl PRIVATE lib/curl_setup.h)
    endif()
  endif()
endfunction()
cmake_language(DEFER CALL precompile_curl_header)
