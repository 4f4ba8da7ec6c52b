#include "server/run.h"

int main(int argc, char** argv) { return ketstream::server::Run(argc, argv); }
