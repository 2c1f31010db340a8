#include "gateway/gateway.h"

int main(void)
{
    return gateway_run(NULL);
}
