# A root for data analysis:
#
#     docker build -t analysis examples/analysis
#     sudo runmoat --profile interpreter pool --image analysis --preload numpy,pandas,matplotlib.pyplot
ARG BASE=debian:12-slim
FROM $BASE

# IPython gives cells its magics and displays. The last line reads and writes Excel and Word files.
ARG PACKAGES="python3 python3-ipython python3-matplotlib-inline \
    python3-numpy python3-pandas python3-scipy python3-sklearn python3-statsmodels python3-sympy \
    python3-matplotlib python3-seaborn python3-pil fonts-dejavu-core fonts-noto-cjk \
    python3-requests python3-bs4 python3-lxml ca-certificates procps \
    python3-openpyxl python3-xlrd python3-docx"
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $PACKAGES \
    && rm -rf /var/lib/apt/lists/*
