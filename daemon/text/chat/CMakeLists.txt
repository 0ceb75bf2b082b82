powerinfer_library(chat FOLDERS jinja PUBLIC text PRIVATE PkgConfig::utf8proc)
