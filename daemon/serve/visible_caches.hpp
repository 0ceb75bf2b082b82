#pragma once

#include "caches/caches.hpp"
#include "daemon/serve/credentials.hpp"
#include "daemon/serve/settings.hpp"

namespace powerinfer {

// Where the names in the settings are looked for.
Caches daemon_caches(const Settings& settings);
// Where a client's are. Another user of the socket gets only the folders that the settings name.
Caches visible_caches(const Settings& settings, const Credentials& client);

}  // namespace powerinfer
