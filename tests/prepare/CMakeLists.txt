powerinfer_test(prepare_test prepare)
