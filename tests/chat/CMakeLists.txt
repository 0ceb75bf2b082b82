powerinfer_test(chat_test chat Threads::Threads)
