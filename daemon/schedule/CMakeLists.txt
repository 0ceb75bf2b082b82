powerinfer_library(schedule PUBLIC residency Threads::Threads)
