cat /configs/store.ini
