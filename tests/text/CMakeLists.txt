powerinfer_test(text_test text)
