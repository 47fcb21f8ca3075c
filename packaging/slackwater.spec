# For openEuler 20.03 and later. packaging/build-rpm.sh makes the sources and runs rpmbuild.
# Slackwater lives in an environment of its own, since the distribution's libraries are too old.
# So is its Python before 24.03. The package carries one, unless host_python names one to run on.

%global home /usr/lib/slackwater
# The wheels and the interpreter are chosen to run on this one.
%global glibc_version 2.28
%{!?_unitdir:%global _unitdir /usr/lib/systemd/system}
%{!?ca_bundle:%global ca_bundle /etc/pki/tls/certs/ca-bundle.crt}
# Files that get no bytecode, as a regular expression.
%{!?uncompiled:%global uncompiled ^$}

# The wheels are finished builds: stripping breaks some of them.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name:           slackwater
Version:        0.1.0
Release:        2%{?dist}
Summary:        Fill idle servers with batch work without hurting online services
# Slackwater's own. The description says where the others are.
License:        Apache-2.0
Source0:        slackwater-%{version}.tar.gz
Source1:        slackwater-libraries-%{version}.tar

AutoReqProv:    no
%if %{defined host_python}
Requires:       python(abi) = %(%{host_python} -c 'import sys; print(*sys.version_info[:2], sep=".")')
%else
Source2:        slackwater-python-%{version}.tar
Provides:       %{bundled}
%endif
Requires:       ca-certificates
Requires:       glibc >= %{glibc_version}
Requires:       libgcc
Requires:       libstdc++
Requires:       systemd
Requires:       zlib

%description
Slackwater is a node agent that gives online work priority over offline work,
through cgroups. It manages Kubernetes pods and systemd units.

The licenses of the bundled Python libraries are in their .dist-info
directories below %{home}. Those of a bundled interpreter
are beside Slackwater's own.

%prep
%setup -q -a 1
%if %{undefined host_python}
tar -xf %{SOURCE2}
mv bundle/licenses bundled
%endif

%install
mkdir -p %{buildroot}%{home}/bin %{buildroot}%{_bindir} %{buildroot}%{_sysconfdir}/slackwater
python=%{buildroot}%{home}/bin/python3
%if %{defined host_python}
ln -s %{host_python} $python
echo "home = $(dirname %{host_python})" > %{buildroot}%{home}/pyvenv.cfg
%else
cp -a bundle/python %{buildroot}%{home}
# The same two files either way, so that one kind of package upgrades to the other.
# With no `home`, Python finds its library through the link, in the build root too.
ln -s ../python/bin/python3 $python
echo "include-system-site-packages = false" > %{buildroot}%{home}/pyvenv.cfg
# Trust what the host trusts: its bundle, or its hashed directory if it keeps one.
mkdir %{buildroot}%{home}/python/ssl
ln -s %{ca_bundle} %{buildroot}%{home}/python/ssl/cert.pem
ln -s /etc/ssl/certs %{buildroot}%{home}/python/ssl/certs
%endif

site=%{buildroot}%{home}/lib/python$($python -IB -c 'import sys; print(*sys.version_info[:2], sep=".")')/site-packages
mkdir -p $(dirname $site)
cp -al libraries $site
ln -sf %{ca_bundle} $site/certifi/cacert.pem
# Never loaded.
rm -rf $site/bin $site/share $site/kubernetes/aio
find $site/numpy $site/matplotlib $site/mpl_toolkits -name tests -prune -exec rm -r {} +
$python -IB packaging/completion.py completion
rm -r $site/shtab*
# Hashes, because the package does not keep the times by which Python would check its bytecode.
$python -IB -m compileall -q -j0 --invalidation-mode checked-hash -x '%{uncompiled}' \
    -s %{buildroot} -p / %{buildroot}%{home}
chmod -R u+w,go-w,a+rX %{buildroot}%{home}

command_from() {
    cat > %{buildroot}%{_bindir}/$2 <<END
#!%{home}/bin/python3 -I
from $1 import main

raise SystemExit(main())
END
    chmod 755 %{buildroot}%{_bindir}/$2
}
command_from slackwater.cli slackwater
command_from slackwater.plugin kubectl-slackwater

install -D -m 644 -t %{buildroot}%{_unitdir} systemd/*
echo '{}' > %{buildroot}%{_sysconfdir}/slackwater/config.json
install -D -m 644 -t %{buildroot}%{_datadir}/bash-completion/completions completion/slackwater
install -D -m 644 -t %{buildroot}%{_datadir}/zsh/site-functions completion/_slackwater

%check
%{buildroot}%{home}/bin/python3 -IB -c 'import ctypes, ssl, host.netlink, kube.kubeconfig'
%{buildroot}%{home}/bin/python3 -IB -m slackwater config check config.example.json > /dev/null

%preun
# On removal only: an upgrade must leave the marks in place.
if [ $1 -eq 0 ] && [ -d /run/systemd/system ]; then
    systemctl disable --now slackwater.service || :
    slackwater restore || echo "slackwater: some values stay as they are until the next boot" >&2
fi

%post
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
fi

%postun
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    [ $1 -eq 0 ] || systemctl try-restart slackwater.service || :
fi

%files
%license LICENSE
%if %{undefined host_python}
%license bundled
%endif
%doc README.md CHANGELOG.md config.example.json docs
%{_bindir}/slackwater
%{_bindir}/kubectl-slackwater
%{home}
%{_unitdir}/*
%dir %{_sysconfdir}/slackwater
%config(noreplace) %{_sysconfdir}/slackwater/config.json
%{_datadir}/bash-completion/completions/slackwater
%{_datadir}/zsh/site-functions/_slackwater
