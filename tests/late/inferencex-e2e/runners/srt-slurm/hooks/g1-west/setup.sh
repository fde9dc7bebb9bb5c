echo hugepages on
